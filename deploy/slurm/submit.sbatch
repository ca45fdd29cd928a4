#!/usr/bin/env bash
# The client and the scheduler as a batch job, which submits the workers' jobs itself:
#     DRATIO_VENV=/shared/venv sbatch submit.sbatch job.toml
# If it is requeued or submitted again, it resumes from its checkpoint.
#SBATCH --job-name=dratio
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

job=${1:?give the job file}
exec "${DRATIO_VENV:?set it to the environment that has dratio}/bin/dratio" \
    run "$job" --checkpoint "${job%.toml}.checkpoint"
