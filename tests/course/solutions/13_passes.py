def remove_dead_code(graph):
    needed = set()
    for node in reversed(graph.nodes):
        if node.has_effect or node.op == "input" or node in needed:
            needed.update([node, *node.inputs])
    return Graph([node for node in graph.nodes if node in needed])


def fold_constants(graph):
    def rule(node):
        if node.op in ELEMENTWISE | VIEWS and all(x.op == "constant" for x in node.inputs):
            return constant(evaluate(node))
        return node

    return rewrite(graph, rule)


def merge_common(graph):
    first = {}

    def rule(node):
        if node.has_effect:
            return node
        return first.setdefault((node.op, node.inputs, settings(node)), node)

    return rewrite(graph, rule)


def find_loops(graph):
    loops, current = [], []
    for node in graph.nodes:
        if node.op in ELEMENTWISE:
            if not current or current[-1].shape != node.shape:
                current = []
                loops.append(current)
            current.append(node)
        elif node.op not in ("input", "constant"):
            current = []
    return loops


def values_to_store(graph, loop):
    inside = set(loop)
    read = {source for node in graph.nodes if node not in inside for source in node.inputs}
    return [node for node in loop if node in read]
