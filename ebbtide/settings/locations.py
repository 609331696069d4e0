"""Where the state is: the folder, and the URLs of the database and Redis, embedded or given."""

import hashlib
import os
import re
from pathlib import Path
from urllib.parse import quote

import platformdirs

from ebbtide.errors import EbbtideError
from ebbtide.settings.declared import Settings

# A socket's path has 108 bytes on Linux and 104 on macOS.
_LONGEST_SOCKET_PATH = 100
_URL_PASSWORD = re.compile(r"(://[^\s:/]*:)[^\s/]*@")
_QUERY_PASSWORD = re.compile(r"([?&]\w{0,20}password=)[^\s&]*", re.IGNORECASE)


def state_path(settings: Settings) -> Path:
    """Where the state folder is, or would be."""
    try:
        return Path(settings.state_dir or platformdirs.user_state_path("ebbtide")).expanduser().resolve()
    except (OSError, RuntimeError) as error:
        folder, cause = settings.state_dir or "the default", str(error).rstrip(".")
        raise EbbtideError(f"cannot use {folder} as the state folder: {cause}; set --state-dir") from None


def state_dir(settings: Settings) -> Path:
    """The state folder, created closed to other users if it is missing."""
    path = state_path(settings)
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise EbbtideError(f"cannot use {path} as the state folder: {error.strerror}; set --state-dir") from None
    return path


def database_url(settings: Settings) -> str:
    """The database, in SQLAlchemy's spelling."""
    if not settings.database_url:
        return f"sqlite:///{quote(str(state_dir(settings) / 'ebbtide.db'))}"
    return re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", settings.database_url)


def redis_url(settings: Settings) -> str:
    """Redis, in redis-py's spelling."""
    return settings.redis_url or f"unix://{redis_socket(settings)}"


def redis_socket(settings: Settings) -> Path:
    """The embedded server's socket. Every process that shares the state folder finds the same one."""
    folder = state_dir(settings)
    path = folder / "redis.sock"
    # Only plain characters, because redis-py and kombu unquote a URL's path differently.
    if len(str(path)) <= _LONGEST_SOCKET_PATH and re.fullmatch(r"[\w./-]+", str(path), re.ASCII):
        return path
    # Not TMPDIR, which may be as long, and differs between a service and its operator's shell.
    shelter = Path(f"/tmp/ebbtide-{os.getuid()}")
    shelter.mkdir(mode=0o700, exist_ok=True)
    status = shelter.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise EbbtideError(f"{shelter} is open to other users; remove it, or give a short and plain --state-dir")
    return shelter / f"{hashlib.sha256(bytes(folder)).hexdigest()[:16]}.sock"


def redacted(url: str) -> str:
    """A URL, or any text that holds URLs, without their passwords."""
    return _QUERY_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", url))
