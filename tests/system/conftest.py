"""Fixtures for system tests only."""

from harness.array_fixtures import make_rig
from harness.copy_fixtures import cabled_site, make_site, site
from harness.pair_fixtures import make_cluster
from harness.remote_fixtures import make_lone_site, sites

__all__ = ["cabled_site", "make_cluster", "make_lone_site", "make_rig", "make_site", "site", "sites"]
