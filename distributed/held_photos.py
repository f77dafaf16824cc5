"""The photos that one rank holds. photos.py has rank 0's account of them."""

from .messages import Photo


class HeldPhotos:
    """A batch's photos all arrive before its first step, and it may need one at several sizes."""

    def __init__(self) -> None:
        self._kept: dict[int, Photo] = {}  # by view, at the latest size
        self._for_batch: dict[tuple[int, tuple[int, int]], Photo] = {}  # by view and size

    def __len__(self) -> int:
        return len(self._kept) + len(self._for_batch)

    def add(self, photo: Photo) -> None:
        if replaced := self._kept.pop(photo.view, None):
            self._for_batch[replaced.view, replaced.size] = replaced
        if photo.keep:
            self._kept[photo.view] = photo
        else:
            self._for_batch[photo.view, photo.size] = photo

    def get(self, view: int, size: tuple[int, int]) -> Photo:
        kept = self._kept.get(view)
        return kept if kept and kept.size == size else self._for_batch[view, size]

    def end_batch(self) -> None:
        self._for_batch.clear()
