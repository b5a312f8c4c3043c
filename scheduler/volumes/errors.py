from projects.errors import Refusal


class StorageUnreachable(Refusal):
    code = "storage_unreachable"


class VolumeFull(Refusal):
    code = "volume_full"


class FileExists(Refusal):
    code = "file_exists"


class FileDenied(Refusal):
    """By the file's own permissions, and not for lack of a role."""

    code = "file_denied"
