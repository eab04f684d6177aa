# The splice-junction theory of Towell, Noordewier and Shavlik (1992).
# Each column is a position from -30 to +30, with no 0. M is A or C, R is A or G, and Y is C or T.
facts:
  - {id: M-3, when: "`-3` in ['A', 'C']"}
  - {id: A-2, when: "`-2` == 'A'"}
  - {id: G-1, when: "`-1` == 'G'"}
  - {id: G+1, when: "`+1` == 'G'"}
  - {id: T+2, when: "`+2` == 'T'"}
  - {id: R+3, when: "`+3` in ['A', 'G']"}
  - {id: A+4, when: "`+4` == 'A'"}
  - {id: G+5, when: "`+5` == 'G'"}
  - {id: T+6, when: "`+6` == 'T'"}
  - {id: Y-3, when: "`-3` in ['C', 'T']"}
  - {id: Y-15, when: "`-15` in ['C', 'T']"}
  - {id: Y-14, when: "`-14` in ['C', 'T']"}
  - {id: Y-13, when: "`-13` in ['C', 'T']"}
  - {id: Y-12, when: "`-12` in ['C', 'T']"}
  - {id: Y-11, when: "`-11` in ['C', 'T']"}
  - {id: Y-10, when: "`-10` in ['C', 'T']"}
  - {id: Y-9, when: "`-9` in ['C', 'T']"}
  - {id: Y-8, when: "`-8` in ['C', 'T']"}
  - {id: Y-7, when: "`-7` in ['C', 'T']"}
  - {id: Y-6, when: "`-6` in ['C', 'T']"}
  - {id: stop-5, when: "`-5` == 'T' and (`-4` == 'A' and `-3` in ['A', 'G'] or `-4` == 'G' and `-3` == 'A')"}
  - {id: stop-4, when: "`-4` == 'T' and (`-3` == 'A' and `-2` in ['A', 'G'] or `-3` == 'G' and `-2` == 'A')"}
  - {id: stop-3, when: "`-3` == 'T' and (`-2` == 'A' and `-1` in ['A', 'G'] or `-2` == 'G' and `-1` == 'A')"}
  - {id: stop+1, when: "`+1` == 'T' and (`+2` == 'A' and `+3` in ['A', 'G'] or `+2` == 'G' and `+3` == 'A')"}
  - {id: stop+2, when: "`+2` == 'T' and (`+3` == 'A' and `+4` in ['A', 'G'] or `+3` == 'G' and `+4` == 'A')"}
  - {id: stop+3, when: "`+3` == 'T' and (`+4` == 'A' and `+5` in ['A', 'G'] or `+4` == 'G' and `+5` == 'A')"}
  - {id: EI_stop, name: a stop codon before the junction}
  - {id: IE_stop, name: a stop codon after the junction}
  - pyrimidine_rich
  - {id: EI, name: exon to intron}
  - {id: IE, name: intron to exon}
  - {id: N, name: neither}
rules:
  - {id: EI_stop, premises: [stop-5, stop-4, stop-3], at_least: 1, conclusion: EI_stop, hard: true}
  - {id: IE_stop, premises: [stop+1, stop+2, stop+3], at_least: 1, conclusion: IE_stop, hard: true}
  - id: pyrimidines
    premises: [Y-15, Y-14, Y-13, Y-12, Y-11, Y-10, Y-9, Y-8, Y-7, Y-6]
    at_least: 6
    conclusion: pyrimidine_rich
  - {id: donor, premises: [M-3, A-2, G-1, G+1, T+2, R+3, A+4, G+5, T+6, not EI_stop], conclusion: EI}
  - {id: acceptor, premises: [pyrimidine_rich, Y-3, A-2, G-1, G+1, not IE_stop], conclusion: IE}
  - {id: neither, premises: [not EI, not IE], conclusion: N}
exclusive:
  - {id: class, facts: [EI, IE, N]}
