"""Replaces `time.perf_counter` with the fake driver's clock, before any module has bound it."""

import time

import device

time.perf_counter = device.driver.fake_read_clock
