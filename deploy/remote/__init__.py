"""What the ssh and Slurm launchers share: options, the hosts file and remote seats."""
