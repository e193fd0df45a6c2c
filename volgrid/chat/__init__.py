"""Talking to an OpenAI-compatible server: prompts, the client, and the judge with its cache."""

from volgrid.chat.prompt import Picture, Prompt
from volgrid.chat.server import Server

__all__ = ["Picture", "Prompt", "Server"]
