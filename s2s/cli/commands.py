"""The commands' names and modules. setup.py runs this file, so it imports nothing from s2s."""

COMMANDS = {
    "train": "s2s.train",
    "translate": "s2s.translate",
    "score": "s2s.score",
    "evaluate": "s2s.evaluate",
    "audit": "s2s.audit",
    "info": "s2s.info",
    "average": "s2s.average",
    "prepare_data": "s2s.prepare_data",
    "lexicon": "s2s.lexicon.__main__",
    "convert": "s2s.convert",
    "export": "s2s.export.__main__",
    "serve": "s2s.serve.__main__",
}
TOOLS = ("vocab", "lexical_constraints", "rerank", "embeddings", "extract_parameters", "init_embedding")
MODULES = COMMANDS | {name: f"s2s.{name}" for name in TOOLS}
