"""Arrays in, arrays out: numba on the CPU, torch on other devices. Callers check their inputs."""
