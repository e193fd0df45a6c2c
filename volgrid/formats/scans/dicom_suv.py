"""PET's units, and the factor from its values to body-weight SUV.

The rules follow Vácha and others, "Comprehensive Manual for SUV Computation and Digital Reference Objects for its
Verification".

BQML is multiplied by the weight over the dose that was left at the reference time. GML and CM2ML are SUV already, but
LBM, LBMJAMES128, LBMJANMA, IBW and BSA need the weight and height, and all but BSA the sex. For the sex O, the two
formulas are averaged. CNTS takes Philips' SUV factor (7053,1000), else its activity factor (7053,1009), else the
frame's duration and then the rule for CPS. CPS takes the voxel's volume, and DoseCalibrationFactor unless the image is
calibrated already. It must be corrected for attenuation.

The reference time, by DecayCorrection:
- `ADMIN`: the injection.
- `START`: the first of: DecayCorrectionDateTime; GE's (0009,100D) or Siemens' (0071,1022); the series' time, unless it
  is after the acquisition; the time worked back from each frame's acquisition time, duration and reference time.
- `NONE`: the time in each frame at which the count rate equalled its mean.

A weight above 1,000 is in grams, and a dose below 100,000 is in MBq. A missing half-life comes from the code of ¹⁸F,
⁶⁸Ga, ¹¹C, ¹³N or ¹⁵O. With a half-life under 2.4 hours, the time since the injection is taken from the clock alone, so
midnight and shifted dates do no harm; a longer one needs RadiopharmaceuticalStartDateTime. A scan more than ten minutes
before the injection, or more than ten half-lives after it, has no SUV.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from statistics import median
from typing import Any, NamedTuple

_UNITS = {"BQML": "Bq/ml", "CNTS": "counts", "CPS": "counts/s", "1CM": "1/cm"}
_CODED_UNITS = {"bq/ml": "BQML", "{suvbw}g/ml": "GML", "g/ml{suvbw}": "GML"}  # of enhanced PET
_HALF_LIVES_S = {"fluorine": 6586.2, "gallium": 4062.6, "carbon": 1221.8, "nitrogen": 597.9, "oxygen": 122.24}
_MASS_NUMBERS = {"fluorine": "18", "gallium": "68", "carbon": "11", "nitrogen": "13", "oxygen": "15"}
_PHILIPS_SUV, _PHILIPS_ACTIVITY = 0x70531000, 0x70531009
_CORRECTED_TO = {"GE": 0x0009100D, "SIEMENS": 0x00711022}
_DAY_S, _MOST_HALF_LIVES, _EARLIEST_S = 86400, 10, -600  # a dynamic scan may start just before the injection


class UnknownError(Exception):
    """What a header lacks, in words that follow "since"."""


class _Moment(NamedTuple):
    day: int | None
    second: float

    def plus(self, seconds: float) -> "_Moment":
        return _Moment(self.day, self.second + seconds)

    def after(self, other: "_Moment") -> float:
        """By the clock alone, within half a day."""
        return (self.second - other.second + _DAY_S / 2) % _DAY_S - _DAY_S / 2


def units(header: Any) -> str | None:
    if (code := _unit_code(header)) in ("GML", "CM2ML"):
        return "SUV" if _suv_type(header) == "BW" else f"SUV ({_suv_type(header)})"
    return _UNITS.get(code, code or None)


def factors(headers: Sequence[Any]) -> list[float]:
    """One for each file of a series. Raises UnknownError."""
    first = headers[0]
    if len({_unit_code(header) for header in headers}) > 1:
        raise UnknownError("its slices differ in Units")
    if (code := _unit_code(first)) in ("GML", "CM2ML"):
        return [_to_body_weight(first)] * len(headers)
    if code == "CNTS" and all(scales := [_number(header, _PHILIPS_SUV) for header in headers]):
        return [scale * _to_body_weight(first) for scale in scales]
    concentrations = [_to_bq_per_ml(header, code) for header in headers]
    grams_per_bq = _weight_kg(first) * 1000 / _dose_bq(first)
    return [one * grams_per_bq / left for one, left in zip(concentrations, _shares_left(headers), strict=True)]


def _unit_code(header: Any) -> str:
    groups = [
        *header.get("SharedFunctionalGroupsSequence", ()),
        *header.get("PerFrameFunctionalGroupsSequence", ())[:1],
    ]
    mappings = [one for group in groups for one in group.get("RealWorldValueMappingSequence", ())]
    coded = [
        str(code.get("CodeValue")).lower() for one in mappings for code in one.get("MeasurementUnitsCodeSequence", ())
    ]
    return str(header.get("Units") or (_CODED_UNITS.get(coded[0], "") if coded else "")).strip().upper()


def _suv_type(header: Any) -> str:
    return str(header.get("SUVType") or ("BSA" if _unit_code(header) == "CM2ML" else "BW")).strip().upper()


def _to_body_weight(header: Any) -> float:
    """From a SUV that is normalised by lean mass, ideal weight or surface area. Without a sex, the two are averaged."""
    if (kind := _suv_type(header)) == "BW":
        return 1.0
    kg, size = _weight_kg(header), _needed(header, "PatientSize")
    cm = size * 100 if size < 3 else size
    if kind == "BSA":
        return kg * 1000 / (71.84 * cm**0.725 * kg**0.425)
    stout, bmi = (kg / cm) ** 2, kg / (cm / 100) ** 2
    by_sex = {
        "LBM": (1.10 * kg - 120 * stout, 1.07 * kg - 148 * stout),
        "LBMJAMES128": (1.10 * kg - 128 * stout, 1.07 * kg - 148 * stout),
        "LBMJANMA": (9270 * kg / (6680 + 216 * bmi), 9270 * kg / (8780 + 244 * bmi)),
        "IBW": (48.0 + 1.06 * (cm - 152), 45.5 + 0.91 * (cm - 152)),
    }
    if kind not in by_sex:
        raise UnknownError(f"its SUVType {kind} is not known")
    male, female = by_sex[kind]
    mass = {"M": male, "F": female, "O": (male + female) / 2}.get(str(header.get("PatientSex") or "").strip().upper())
    if mass is None or mass <= 0:
        raise UnknownError("it has no PatientSex" if mass is None else f"its weight and PatientSize give no {kind}")
    return kg / mass


def _to_bq_per_ml(header: Any, code: str) -> float:
    if code == "BQML":
        return 1.0
    if code not in ("CNTS", "CPS"):
        raise UnknownError(f"its Units {code} cannot be converted" if code else "it has no Units")
    if code == "CNTS" and (scale := _number(header, _PHILIPS_ACTIVITY)):
        return scale
    corrected, calibration = str(header.get("CorrectedImage") or ""), _number(header, "DoseCalibrationFactor")
    if "DCAL" not in corrected and not calibration:
        philips = " and no Philips scale factor (7053,1000) or (7053,1009)" if code == "CNTS" else ""
        raise UnknownError(f"its Units are {code}, and it has no DoseCalibrationFactor{philips}")
    if "ATTN" not in corrected:
        raise UnknownError("its CorrectedImage does not say that it is corrected for attenuation")
    voxel_ml = math.prod(map(float, header.PixelSpacing)) * _needed(header, "SliceThickness") / 1000
    seconds = _needed(header, "ActualFrameDuration") / 1000 if code == "CNTS" else 1.0
    return (1.0 if "DCAL" in corrected else calibration) / voxel_ml / seconds


def _weight_kg(header: Any) -> float:
    return weight / 1000 if (weight := _needed(header, "PatientWeight")) > 1000 else weight


def _dose_bq(header: Any) -> float:
    """No dose is as low as 0.1 MBq or as high as 100 GBq, so the number tells its unit."""
    return dose * 1e6 if (dose := _needed(_tracer(header), "RadionuclideTotalDose")) < 1e5 else dose


def _tracer(header: Any) -> Any:
    if not (tracers := header.get("RadiopharmaceuticalInformationSequence")):
        raise UnknownError("it has no RadiopharmaceuticalInformationSequence, which holds RadionuclideTotalDose")
    return tracers[0]


def _half_life_s(tracer: Any) -> float:
    nuclide = " ".join(str(code.get("CodeMeaning")).lower() for code in tracer.get("RadionuclideCodeSequence", ()))
    known = [_HALF_LIVES_S[name] for name, mass in _MASS_NUMBERS.items() if name in nuclide and mass in nuclide]
    return _number(tracer, "RadionuclideHalfLife") or (known[0] if known else _needed(tracer, "RadionuclideHalfLife"))


def _shares_left(headers: Sequence[Any]) -> list[float]:
    """Of the dose, at the time that each file's values stand for."""
    first = headers[0]
    correction = str(first.get("DecayCorrection") or ("START" if first.get("DecayCorrected") == "YES" else "")).upper()
    if correction == "ADMIN":
        return [1.0] * len(headers)
    if correction not in ("START", "NONE"):
        raise UnknownError(
            f"its DecayCorrection {correction} is not known" if correction else "it has no DecayCorrection"
        )
    half_life = _half_life_s(tracer := _tracer(first))
    times = (
        [_start(headers, half_life)] * len(headers)
        if correction == "START"
        else [_middle(one, half_life) for one in headers]
    )
    return [0.5 ** (_since_injection(time, tracer, half_life) / half_life) for time in times]


def _start(headers: Sequence[Any], half_life: float) -> _Moment:
    """The time that the series was corrected to. Processing may have moved its SeriesTime past its acquisition."""
    first = headers[0]
    maker = str(first.get("Manufacturer") or "").upper()
    private = [tag for name, tag in _CORRECTED_TO.items() if name in f"{maker} {_text(first, tag & 0xFFFF0000 | 0x10)}"]
    names: list[str | int] = ["DecayCorrectionDateTime", *private]
    for name in names:
        if stated := _date_time(_text(first, name)):
            return stated
    acquired = [moment for header in headers if (moment := _acquired(header))]
    series = _moment(_text(first, "SeriesDate"), _text(first, "SeriesTime"))
    days_later = series and series.day and any(moment.day and moment.day < series.day for moment in acquired)
    if series and not days_later and all(moment.after(series) > -1 for moment in acquired):
        return series
    if not acquired:
        raise UnknownError("it has no SeriesTime and no AcquisitionTime")
    if not all(_text(header, "FrameReferenceTime") for header in headers):
        raise UnknownError("its SeriesTime is not that of its acquisition, and it has no FrameReferenceTime")
    starts = [_middle(header, half_life).plus(-float(header.FrameReferenceTime) / 1000) for header in headers]
    return starts[0].plus(median(start.after(starts[0]) for start in starts))


def _acquired(header: Any) -> _Moment | None:
    day = _text(header, "AcquisitionDate") or _text(header, "SeriesDate")
    return _moment(day, _text(header, "AcquisitionTime")) or _date_time(_text(header, "AcquisitionDateTime"))


def _middle(header: Any, half_life: float) -> _Moment:
    """When the decaying count rate equalled the frame's mean."""
    if (begun := _acquired(header)) is None:
        raise UnknownError("it has no AcquisitionTime")
    rate = math.log(2) / half_life
    decay = rate * _needed(header, "ActualFrameDuration") / 1000
    return begun.plus(math.log(decay / -math.expm1(-decay)) / rate)


def _since_injection(time: _Moment, tracer: Any, half_life: float) -> float:
    """Anonymisers shift some dates and not others, so a tracer that does not last a day is timed by the clock alone."""
    dated = _date_time(_text(tracer, "RadiopharmaceuticalStartDateTime"))
    if (injected := dated or _moment("", _text(tracer, "RadiopharmaceuticalStartTime"))) is None:
        raise UnknownError("it has no RadiopharmaceuticalStartTime")
    if _MOST_HALF_LIVES * half_life < _DAY_S:
        seconds = (time.second - injected.second - _EARLIEST_S) % _DAY_S + _EARLIEST_S
    elif time.day and injected.day:
        seconds = (time.day - injected.day) * _DAY_S + time.second - injected.second
    else:
        raise UnknownError("its tracer lasts for days, and it has no RadiopharmaceuticalStartDateTime or no date")
    if not _EARLIEST_S <= seconds <= _MOST_HALF_LIVES * half_life:
        raise UnknownError("its RadiopharmaceuticalStartTime is after the scan, or too long before it")
    return seconds


def _date_time(text: str) -> _Moment | None:
    return _moment(text[:8], text[8:])


def _moment(day: str, time: str) -> _Moment | None:
    if not (clock := re.match(r"(\d\d):?(\d\d)(?::?(\d\d(?:\.\d+)?))?", time)):
        return None
    ordinal = None
    with suppress(ValueError):
        ordinal = date.fromisoformat(day.replace(".", "-")).toordinal()
    return _Moment(ordinal, int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3] or 0))


def _text(holder: Any, name: str | int) -> str:
    """A private attribute whose type the file does not state comes as bytes."""
    value = holder[name].value if name in holder else None
    return "" if value is None else (value.decode("latin-1") if isinstance(value, bytes) else str(value)).strip(" \0")


def _number(holder: Any, name: str | int) -> float:
    """0 unless it is a positive number."""
    with suppress(ValueError):
        return number if 0 < (number := float(_text(holder, name))) < math.inf else 0.0
    return 0.0


def _needed(holder: Any, name: str) -> float:
    if not (number := _number(holder, name)):
        raise UnknownError(f"it has no {name}")
    return number
