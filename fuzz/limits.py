"""What libFuzzer is told under both fuzzers. An input that takes more time or memory than this is a finding."""

from pathlib import Path

_SECONDS_FOR_AN_INPUT = 20
_MEGABYTES = 2048


def options(name: str, seconds: int, folder: Path) -> list[str]:
    return [
        f"-max_total_time={seconds}",
        f"-timeout={_SECONDS_FOR_AN_INPUT}",
        f"-rss_limit_mb={_MEGABYTES}",
        f"-malloc_limit_mb={_MEGABYTES // 2}",
        f"-artifact_prefix={folder / 'findings' / name}-",
        "-print_final_stats=1",
        "-verbosity=0",
    ]
