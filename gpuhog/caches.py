"""Caches that keep no model alive."""

import weakref
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def cached_per_owner(maxsize: int) -> Callable[[Function], Function]:
    """An `lru_cache` for each first argument, which goes when that does. No result may refer to that argument."""

    def decorate(function: Function) -> Function:
        caches = weakref.WeakKeyDictionary[Any, Callable[..., Any]]()

        def new_cache(owner: weakref.ref[Any]) -> Callable[..., Any]:
            return lru_cache(maxsize)(lambda *rest: function(owner(), *rest))

        @wraps(function)
        def cached(owner: Any, *rest: Any) -> Any:
            if (cache := caches.get(owner)) is None:
                cache = caches[owner] = new_cache(weakref.ref(owner))
            return cache(*rest)

        return cast(Function, cached)

    return decorate
