features:
  - {name: x, index: 0, low: -0.5, high: 0.5, delta: true}
  - name: y
    function: tests.agents.hsd3.puck:sideways
    low: -0.5
    high: 0.5
    delta: true
hidden: [0, 1, 4, 5]
