"""The HTTP server. It needs FastAPI and uvicorn, which are an extra."""
