"""The statistical models that trees and forward searches fit. One file holds one model."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
