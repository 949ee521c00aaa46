from jaxrl.compiler.graph import BOOL, FLOAT, Graph
from jaxrl.compiler.schedule import Block, cost, schedule


def outline(graph, block):
    return [outline(graph, item) if isinstance(item, Block) else graph.nodes[item].op for item in block.items]


def test_dead_values_and_dead_carries_are_dropped():
    graph = Graph()
    x = graph.input(0, FLOAT)
    graph.apply("exp", x)

    def body(carries):
        return [graph.apply("lt", carries[1], x), graph.apply("add", carries[1], x), graph.apply("log", carries[2])]

    program = schedule(graph, [graph.loop([graph.const(True, BOOL), x, x], body, trips=10)[1]])
    assert outline(graph, program) == ["input", ["lt", "add"]]
    assert program.items[1].positions == [0, 1]
    assert cost(graph, program) == 1 + 10 * 2


def test_each_value_is_lifted_as_far_out_as_it_can_go():
    graph = Graph()
    x, true = graph.input(0, FLOAT), graph.const(True, BOOL)

    def outer(outer_carries):
        def inner(carries):
            step = graph.apply("mul", graph.apply("sqrt", x), graph.apply("exp", outer_carries[1]))
            return [graph.apply("lt", carries[1], x), graph.apply("add", carries[1], step)]

        return [graph.apply("not", outer_carries[0]), graph.loop([true, x], inner, trips=1)[1]]

    program = schedule(graph, [graph.loop([true, x], outer, trips=1)[1]])
    assert outline(graph, program) == ["input", "sqrt", ["not", "exp", "mul", ["lt", "add"]]]
