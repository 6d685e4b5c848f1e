#!/bin/bash
#SBATCH --job-name=einloom
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=32
#SBATCH --cpus-per-task=1
#SBATCH --time=00:15:00

# Submit with `sbatch job.sbatch` from this folder, on a file system that all nodes share. First load the cluster's MPI
# and activate an environment that has einloom with its extra `mpi`. Some clusters need `srun --mpi=pmix` or `pmi2`.
set -euo pipefail
export SLURM_KILL_BAD_EXIT=1

srun einloom calibrate -o machine.toml
export EINLOOM_MACHINE=$PWD/machine.toml
srun python project.py "${SIDE:-32768}" projected.npy
