"""Moved into snimpi.options."""

from snimpi.options import Configurable as Configurable
from snimpi.options import declared_settings as declared_settings
from snimpi.options import ignored as ignored
from snimpi.options import settings_of as settings_of
from snimpi.options import with_settings_of as with_settings_of
