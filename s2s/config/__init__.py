"""Every option, declared once as a field of a frozen dataclass. Nothing here imports torch."""
