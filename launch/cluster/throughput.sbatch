#!/bin/bash
#SBATCH --job-name=mailfab-link
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=00:15:00
#SBATCH --output=mailfab-link-%j.txt
#
# usage: sbatch launch/cluster/throughput.sbatch [BENCH OPTIONS...]   from the top of the checkout.
# Every rank must see all of its node's GPUs, or p2p is lost: do not use --gpus-per-task or --gpu-bind.
set -euo pipefail
mailfab=${MAILFAB:-$SLURM_SUBMIT_DIR/build/bin/mailfab}
launch=(srun --mpi="${SLURM_MPI_TYPE:-pmix}" --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit)

"${launch[@]}" "$mailfab" info
"${launch[@]}" "$mailfab" check --json "mailfab-check-$SLURM_JOB_ID.json"
"${launch[@]}" "$mailfab" bench link --json "mailfab-link-$SLURM_JOB_ID.json" "$@"
