"""Bounded, ordered pipelines over iterables of any length."""

from gpuhog.streaming.pipelines import Hardware, Progress, batches, ordered_map, pipeline, silent
