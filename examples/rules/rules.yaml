facts:
  - {id: strong, name: high in alcohol, when: alcohol >= 12.8}
  - {id: rich, name: high in proline, when: proline >= 700}
  - {id: dark, name: deep in colour, when: color_intensity >= 3.8}
  - {id: soft, name: low in flavanoids, when: flavanoids < 1.5}
  - barolo
  - grignolino
  - barbera
rules:
  - {id: full_bodied, premises: [strong, rich, not soft], conclusion: barolo, weight: 0.9}
  - {id: dark_and_soft, premises: [dark, soft], conclusion: barbera, weight: 0.9}
  - {id: pale, premises: [not dark, not rich], conclusion: grignolino, weight: 0.9}
  - {id: light, premises: [not strong, not soft], conclusion: grignolino, weight: 0.7}
exclusive:
  - {id: cultivar, facts: [barolo, grignolino, barbera]}
