"""Compiles a task's own code to vector code, as XLA's CPU back end is slow on its hundreds of tiny operations.

The code is cut at its calls to the physics. A kernel gives each call its arguments, and a last one turns the results
into the observation, the reward and the next state. Any back end can run between them.
"""

from collections.abc import Collection

from jaxrl import compiler
from jaxrl.envs.adapters.playground.dataflow import Flow, Name, Named, group, named
from jaxrl.envs.adapters.playground.stand_ins import Simulate
from jaxrl.envs.adapters.playground.task import Task


class Compiled:
    """Does on a CPU what the task's `method` does. Making one raises `compiler.Unsupported` if that is not possible."""

    def __init__(self, task: Task, method: str) -> None:
        self._counts = task.calls[method]
        self._flow = Flow(lambda inputs: task.around_physics(method, inputs), task.inputs_around_physics(method))
        calls = [f"arguments {index}" for index in range(len(self._counts))]
        self._stages = [[name for name in self._flow.outputs if name[0] == call] for call in calls]
        self._stages.append([name for name in self._flow.outputs if name[0] not in calls])
        # What a stage only passes on from the inputs or from an earlier stage does not go through its kernel.
        origins, known = self._flow.origins, set(self._flow.inputs)
        self._kernels = []
        for stage in self._stages:
            new = {origins[name]: name for name in stage if origins[name] not in known}
            known |= set(new)
            self._kernels.append(_Kernel(self._flow, new.values(), task.identity + method.encode()) if new else None)

    def __call__(self, simulate: Simulate, inputs: Named) -> Named:
        flow, values = self._flow, dict(inputs)
        for index, (stage, kernel) in enumerate(zip(self._stages, self._kernels, strict=True)):
            if kernel:
                values |= kernel(values)
            outputs = {name: values[flow.origins[name]].reshape(flow.outputs[name].shape) for name in stage}
            if index < len(self._counts):
                results = simulate(self._counts[index], group(outputs, f"arguments {index}"))
                values |= named(**{f"results {index}": results})
        return outputs


class _Kernel:
    """Computes some of a flow's outputs, and returns them by their origins."""

    def __init__(self, flow: Flow, outputs: Collection[Name], identity: bytes) -> None:
        self._taken = {name: flow.inputs[name] for name in sorted(flow.needs(outputs))}
        self._origins, result = flow.origins, {name: flow.outputs[name] for name in outputs}

        def function(inputs: Named) -> Named:
            return {name: value for name, value in flow(inputs).items() if name in result}

        identity += repr([*self._taken, *result]).encode()
        # A kernel learns the size of the batch from its inputs, so one that has none is left as constants.
        self._run = compiler.cached_kernel(identity, function, [self._taken], result) if self._taken else function

    def __call__(self, values: Named) -> Named:
        computed = self._run({name: values[name].reshape(like.shape) for name, like in self._taken.items()})
        return {self._origins[name]: value for name, value in computed.items()}
