"""Recording a plan once, and replaying it for each call.

The recorded commands hold no buffer's address, only that of a row in the program's table. A call
fills the table in, and then submits the commands as they are.
"""

from __future__ import annotations

import ctypes
import itertools
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from terrazzo.artifact import Dispatch, If, Plan, Slice, VulkanCode, While
from terrazzo.artifact.code import ROUNDS_CORRECTLY, steps_in
from terrazzo.runtime.memory import Buffer
from terrazzo.runtime.vulkan.checks import buffer_sizes
from terrazzo.runtime.vulkan.driver import COMPUTE, CommandPool, Driver
from terrazzo.runtime.vulkan.generated import vk
from terrazzo.runtime.vulkan.hazards import needs_barriers
from terrazzo.runtime.vulkan.memory import VulkanMemory

ADDRESS_BYTES = 8


class Place(NamedTuple):
    """A byte in one of a call's buffers: the workspace, constants, arguments and results."""

    buffer: int
    offset: int


class Loop(NamedTuple):
    condition: Steps
    flag: Place
    body: Steps


class Branch(NamedTuple):
    flag: Place
    if_true: Steps
    if_false: Steps


# A plan in which each straight run of dispatches has become a command buffer.
Steps = list[int | Loop | Branch]


class Executable:
    """Loaded code, which has passed `check_code`."""

    def __init__(
        self, code: VulkanCode, constants: Buffer, driver: Driver, memory: VulkanMemory
    ) -> None:
        self._driver, self._memory = driver, memory
        self._workspace_bytes = code.workspace_bytes
        # Arguments from the host are copied, into buffers that are worth reusing too.
        memory.spares.keep_for(self, buffer_sizes(code).values())
        self._constants = constants
        entries = sum(
            len(step.buffers) for step in steps_in(code.plan) if isinstance(step, Dispatch)
        )
        self._table = memory.store(np.zeros(ADDRESS_BYTES * entries, np.uint8))
        driver.free_dead_pipelines()
        self._recorder = Recorder(code, driver, self._table.address)
        self._steps = self._recorder.record(code.plan)
        self._owners = np.array([place.buffer for place in self._recorder.table], np.intp)
        self._offsets = np.array([place.offset for place in self._recorder.table], np.uint64)
        self._table_is_for: list[int] = []
        self._lock = threading.Lock()  # There is one table, so calls take turns.

    def run(self, arguments: list[Buffer], results: list[Buffer]) -> None:
        self._driver.check_usable()
        with self._lock:
            workspace = self._memory.allocate(self._workspace_bytes)
            buffers = [workspace, self._constants, *arguments, *results]
            self._fill_table([buffer.address for buffer in buffers])
            replay = Replay(self._memory, buffers)
            replay.follow(self._steps)
            if replay.pending:
                self._driver.submit(replay.pending)

    def _fill_table(self, addresses: list[int]) -> None:
        if addresses != self._table_is_for:
            self._table_is_for = []  # In case the write is interrupted.
            entries = np.array(addresses, np.uint64)[self._owners] + self._offsets
            self._memory.write(self._table, entries.view(np.uint8))
            self._table_is_for = addresses


class Replay:
    """One call's way through the steps. Work is put off until the host must see a flag."""

    def __init__(self, memory: VulkanMemory, buffers: list[Buffer]) -> None:
        self._memory, self._buffers = memory, buffers
        self.pending: list[int] = []

    def follow(self, steps: Steps) -> None:
        for step in steps:
            match step:
                case Loop(condition, flag, body):
                    self.follow(condition)
                    while self._is_set(flag):
                        self.follow(body + condition)
                case Branch(flag, if_true, if_false):
                    self.follow(if_true if self._is_set(flag) else if_false)
                case _:
                    self.pending.append(step)

    def _is_set(self, flag: Place) -> bool:
        pending, self.pending = self.pending, []
        return self._memory.read_byte(self._buffers[flag.buffer], flag.offset, pending) != 0


class Recorder:
    """Makes and owns a program's pipelines and command buffers, and lays out its table."""

    def __init__(self, code: VulkanCode, driver: Driver, table_address: int) -> None:
        self._driver, self._api = driver, driver.api
        self._shaders = code.shaders
        self._table_address = table_address
        self.table: list[Place] = []
        self._numbers = {key: number for number, key in enumerate(buffer_sizes(code))}
        self._pool = CommandPool(driver)
        self._layout = driver.create_layout(self, ADDRESS_BYTES)
        flags = [ROUNDS_CORRECTLY] if driver.adapter.rounds_correctly else []
        self._pipelines = [
            driver.create_pipeline(self, shader.binary, shader.name, self._layout, flags)
            for shader in code.shaders
        ]

    def record(self, plan: Plan) -> Steps:
        steps: Steps = []
        for _, group in itertools.groupby(plan, type):
            run = list(group)
            if dispatches := [step for step in run if isinstance(step, Dispatch)]:
                steps.append(self._record_run(dispatches))
            steps += [self._record_choice(step) for step in run if not isinstance(step, Dispatch)]
        return steps

    def _record_choice(self, step: While | If) -> Loop | Branch:
        flag = self._place(step.flag)
        if isinstance(step, While):
            return Loop(self.record(step.condition), flag, self.record(step.body))
        return Branch(flag, self.record(step.if_true), self.record(step.if_false))

    def _record_run(self, dispatches: Sequence[Dispatch]) -> int:
        commands = self._pool.allocate()
        barriers = needs_barriers(dispatches, self._shaders)
        with self._pool.recording(commands, COMPUTE):
            for dispatch, needs_barrier in zip(dispatches, barriers, strict=True):
                if needs_barrier:
                    self._pool.barrier(commands, COMPUTE, (COMPUTE,))
                self._record_dispatch(commands, dispatch)
        return commands

    def _record_dispatch(self, commands: int, dispatch: Dispatch) -> None:
        row = ctypes.c_uint64(self._table_address + ADDRESS_BYTES * len(self.table))
        self.table += map(self._place, dispatch.buffers)
        api, stage = self._api, vk.SHADER_STAGE_COMPUTE_BIT
        pipeline = self._pipelines[dispatch.shader]
        api.vkCmdBindPipeline(commands, vk.PIPELINE_BIND_POINT_COMPUTE, pipeline)
        api.vkCmdPushConstants(commands, self._layout, stage, 0, ADDRESS_BYTES, ctypes.byref(row))
        api.vkCmdDispatch(commands, *dispatch.groups)

    def _place(self, part: Slice) -> Place:
        return Place(self._numbers[part.space, part.index], part.offset)
