"""Asking an OpenAI-compatible server, a local model or a function: prompts, the clients, and the judge."""

from volgrid.chat.local import LocalModel
from volgrid.chat.prompt import Picture, Prompt
from volgrid.chat.python import PythonModel
from volgrid.chat.server import Server

__all__ = ["LocalModel", "Picture", "Prompt", "PythonModel", "Server"]
