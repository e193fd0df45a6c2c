"""Asking an OpenAI-compatible server or a local model: prompts, the clients, and the judge with its cache."""

from volgrid.chat.local import LocalModel
from volgrid.chat.prompt import Picture, Prompt
from volgrid.chat.server import Server

__all__ = ["LocalModel", "Picture", "Prompt", "Server"]
