"""Caches traces and schedules, and hands them to the extension."""
