"""The three kinds of model that can be asked: a server, a `transformers` model, and a Python callable."""
