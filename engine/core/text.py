"""Text from files and users, made safe to print."""


def sanitize_text(text: str) -> str:
    """Replace control and bidirectional formatting characters in `text` with "?"."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else "?" for character in text)
