package env

// A Task describes a process that srun or an MPI launcher started. Those start no
// store, and set no variable to the address of rank 0.
type Task struct {
	Command string // "srun", "mpirun" or "mpiexec"
	Search  Search
	// NodeRank is this task's number if each task is a launcher. Under FirstNode the tasks
	// are counted in the order of the step's nodes, so that number 0 is on the first.
	// Otherwise it is the rank.
	NodeRank int

	InPTY       bool   // the step has a terminal, or was started from one that has
	PMIFD       int    // under PMI, the descriptor of the socket to the launcher
	AnyPort     bool   // under PMI, nothing calls for the port in the job's Addr
	MasterUsage string // how to give this MPI launcher's ranks MASTER_ADDR
}

// A Search is a way to find rank 0.
type Search int

// The ways to find rank 0.
const (
	AtAddr    Search = iota // it is at the job's Addr
	FirstNode               // Addr has Slurm's name for the step's first node, where rank 0 usually is
	PMI                     // it tells its addresses through MPICH's process manager
	PMIx                    // it tells them through Open MPI's
)
