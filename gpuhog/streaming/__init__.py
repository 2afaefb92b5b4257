"""Bounded, ordered pipelines over iterables of any length."""

from gpuhog.streaming.pipelines import Crew, Progress, batches, ordered_map, pipeline, silent

__all__ = ["Crew", "Progress", "batches", "ordered_map", "pipeline", "silent"]
