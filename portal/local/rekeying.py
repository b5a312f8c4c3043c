"""`--new-key`: a new key goes in front, the running stack's data is encrypted again, and the old keys are set aside."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from cryptography.fernet import Fernet

from portal.local.child import Child
from portal.local.data_folder import DataFolder, Saved
from portal.local.errors import StackError
from portal.local.files import write_private

SOME_UNREADABLE = 3  # An exit status: no listed key but the first is needed, but one that is not listed is.


def add_key(saved: Saved, given: Mapping[str, str]) -> None:
    if given.get("GPUYARD_ENCRYPTION_KEYS"):
        raise StackError(
            "GPUYARD_ENCRYPTION_KEYS is set, so the keys are yours to change. Put a new one in front there, "
            "start without --new-key, and run `gpuyard-server rotate_keys`."
        )
    saved.older_encryption_keys.insert(0, saved.encryption_key)
    saved.encryption_key = Fernet.generate_key().decode()


def require_keys_kept_apart(saved: Saved, given: Mapping[str, str]) -> None:
    """Without them the stack would fall back on the folder's own, and store what the right keys cannot open."""
    if missing := [name for name in saved.keys_kept_apart if not given.get(name)]:
        raise StackError(
            f"This data's keys are not in its folder: set {' and '.join(missing)} as before. "
            "If they are lost for good, remove `keys_kept_apart` from keys.json to start without what they protect."
        )


@dataclass
class Rekeying:
    """One run of `rotate_keys`. While older keys are left, every start makes one."""

    data: DataFolder
    child: Child
    say: Callable[[str], None]

    def start(self) -> "Rekeying":
        self.say(f"Encrypting everything under the new key, while GPUyard runs. Its log is {self.child.log}")
        self.child.start()
        return self

    def is_over(self) -> bool:
        if self.child.running:
            return False
        status = self.child.process and self.child.process.returncode
        if status == SOME_UNREADABLE:
            self.say(f"Warning: some data is under a key that is missing. {self.child.last_words()}")
        if status in (0, SOME_UNREADABLE):
            self._retire_older_keys()
        else:
            self.say(f"The old key is still needed, and the next start tries again. {self.child.last_words()}")
        return True

    def _retire_older_keys(self) -> None:
        saved, retired = self.data.load(), self.data / "retired-keys"
        earlier = retired.read_text().split() if retired.exists() else []
        write_private(retired, "".join(f"{key}\n" for key in dict.fromkeys(saved.older_encryption_keys + earlier)))
        saved.older_encryption_keys = []
        self.data.save(saved)
        self.say(f"The new key has replaced the old one, which is in {retired}: delete that once no backup needs it.")
