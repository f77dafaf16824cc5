"""Python's warnings, printed as notes."""

from collections import Counter

from .progress import say


class NotePrinter:
    """Stands in for `warnings.showwarning`. What holds for every frame of a video is said once."""

    def __init__(self) -> None:
        self._shown: set[str] = set()
        self._files = Counter[str]()  # by what was said of them

    def __call__(self, message: Warning | str, *where: object, **more: object) -> None:
        if type(message).__name__ != "SceneWarning":  # importing it would bring torch
            say(f"note: {message}")
            return
        if (text := str(message)) in self._shown:
            return
        self._shown.add(text)
        said = text.partition(": ")[2]
        self._files[said] += 1
        if self._files[said] == 1:
            say(f"note: {text}")
        elif self._files[said] == 2:
            say(f"note: {text} Further such files are not listed.")
