mailfab_library(consensus
  SOURCES config.c proposal.c revisits.c sort.c
          decide/trust.c decide/rank_trust.c decide/select.c decide/place.c decide/bundle.c decide/decide.c
          decide/reconfigure.c decide/seats.c decide/transfer.c
          score/holds.c score/shortlist.c score/layout.c score/board.c score/pass_cpu.c
          vote/ballot.c vote/ledger.c vote/newcomer.c vote/voter.c
  CUDA score/pass_cuda.cu
  DEPENDS mailfab_transport)
