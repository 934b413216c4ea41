"""What other programs make of our files."""


def flowkit_members(file, gates):
    import flowkit

    strategy = flowkit.parse_gating_xml(gates)
    results = strategy.gate_sample(flowkit.Sample(str(file)))
    return {name: results.get_gate_membership(name) for name, _ in strategy.get_gate_ids()}
