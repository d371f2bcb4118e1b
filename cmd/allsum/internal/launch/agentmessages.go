package launch

import (
	"slices"
	"strconv"
	"syscall"

	"github.com/allsum-go/allsum/cmd/allsum/internal/subproc"
	"github.com/allsum-go/allsum/internal/job/fault"
)

// protocol is the version of all messages between launcher, agents and coordinator.
const protocol = 6

// agentHelper is the agent, as a helper process. It has ranks to end once its
// launcher has gone.
var agentHelper = &subproc.Helper[request, event]{Name: "agent", CleansUp: true}

// maxEvent bounds an event, in bytes. The largest are a line of output, and an
// outcome with the last lines of every rank of a node.
const maxEvent = 64 << 20

// A request goes from a launcher to an agent. An empty one is a heartbeat.
type request struct {
	Assign *assignment    `json:",omitempty"` // first, and once; see assignment.quoted
	Stop   *Failure       `json:",omitempty"` // end the job, for this reason
	Kill   bool           `json:",omitempty"` // do not wait for the ranks to end
	Signal syscall.Signal `json:",omitempty"` // a user signal, for the ranks of all nodes
	Shown  map[Stream]int `json:",omitempty"` // further bytes of output that have left the window
}

// An event goes from an agent to its launcher, with one field set. An empty one is a heartbeat.
type event struct {
	Protocol  int         `json:",omitempty"` // first, and once
	Listening *listening  `json:",omitempty"` // from the master, once its port is open
	Dial      *dialStatus `json:",omitempty"` // whenever that changes
	Groups    []int       `json:",omitzero"`  // the process groups to kill if the agent dies
	Output    Output      `json:",omitzero"`  // its Text follows as raw data
	Notice    []byte      `json:",omitempty"` // it may hold a path that is not UTF-8
	LogError  []byte      `json:",omitempty"` // why a log file is incomplete
	Node      *int        `json:",omitempty"` // its number, once the coordinator has given it one
	History   *History    `json:",omitempty"` // from the master, whenever it changes
	Outcome   *Outcome    `json:",omitempty"` // last

	written chan struct{} // unless nil, closed once the agent has written the event
}

// listening says where the other nodes can find the master port.
type listening struct {
	Addrs []string
	Port  int
	Token string
}

// A dialStatus is how a node's last try to reach the master went. It is zero if
// that try succeeded.
type dialStatus struct {
	Error  string
	Fix    string       // empty if the address looks right
	Reason fault.Reason // fault.Dropped if an address did not answer at all, or else empty
}

// An assignment is one node's part in a job.
type assignment struct {
	Job     Job            // with defaults filled in, and this node's rank and count
	Host    string         // the node's name in messages
	Masters []string       // where the master may be, likeliest first; nil: Job.MasterAddr
	Quiet   bool           // the launcher gets the coordinator's notices through another node
	OneHost bool           // the job is known to stay on this host
	Stdin   bool           // the agent was given a file, as its ranks' standard input
	Remote  bool           // the launcher is at the other end of ssh
	Dir     string         // for Remote: the launcher's working directory
	Python  launcherPython // for Remote
	Listed  bool           // the node is one of Job.Hosts
	History History        // for a master that replaces a lost one
}

// quoted returns the assignment as it travels. Arguments, variables and paths need
// not be UTF-8, which JSON requires, so they are written as Go string literals.
func (a assignment) quoted() assignment { return a.mapStrings(strconv.Quote) }

// unquoted undoes quoted.
func (a assignment) unquoted() assignment {
	return a.mapStrings(func(literal string) string {
		text, _ := strconv.Unquote(literal) // the launcher's own quoting is valid
		return text
	})
}

// mapStrings converts every string that comes from the user and reaches the ranks.
func (a assignment) mapStrings(convert func(string) string) assignment {
	job := &a.Job
	for _, s := range []*string{&a.Host, &a.Dir, &job.Program, &job.Role, &job.ID, &job.Logs.Dir, &job.Logs.Prefix} {
		*s = convert(*s)
	}
	for _, list := range []*[]string{&job.Args, &job.Env} {
		*list = slices.Clone(*list)
		for i, s := range *list {
			(*list)[i] = convert(s)
		}
	}
	return a
}
