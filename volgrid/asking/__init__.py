"""Shows items to a model and keeps its answers: prompts, the clients, and the judge."""

from volgrid.asking.clients.local_model import LocalModel
from volgrid.asking.clients.python_model import PythonModel
from volgrid.asking.clients.server import Server
from volgrid.asking.prompt import Picture, Prompt

__all__ = ["LocalModel", "Picture", "Prompt", "PythonModel", "Server"]
