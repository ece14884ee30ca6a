"""`outpost.toml`: a worker's settings, repositories and agents."""

from outpost_temporal.config.file import Config, load_config, parse_config

__all__ = ["Config", "load_config", "parse_config"]
