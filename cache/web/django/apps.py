"""The entry for `INSTALLED_APPS`, which has the system checks registered before they run."""

from django.apps import AppConfig


class SpillcacheConfig(AppConfig):
    name = "spillcache.web.django"
    label = "spillcache"
