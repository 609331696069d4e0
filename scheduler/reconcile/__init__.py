"""One run of the loop, in `run_once`: read the database, the cloud and the cluster, plan, and store the plan."""
