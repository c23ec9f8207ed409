"""Choose the cache model that a profile describes."""

from prefix_audit.cache.automatic import PrefixCache
from prefix_audit.cache.base import CacheModel
from prefix_audit.cache.breakpoints import BreakpointCache
from prefix_audit.cache.profiles import Profile
from prefix_audit.cache.slots import SlotCache


def new_cache(profile: Profile) -> CacheModel:
    if profile.cache == "breakpoints":
        return BreakpointCache(profile)
    return SlotCache(profile) if profile.cache == "slots" else PrefixCache(profile)
