package explain

import (
	"cmp"
	"io"
	"net/netip"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/watch/logs"
)

// maxRanks is more than any job has. A higher rank comes from a damaged line or name.
const maxRanks = 1 << 18

// A stream is the output of one launcher and its ranks, or of one rank.
type stream struct {
	path string // of its file, or of the folder in which --log-dir has a file for each rank
	logs.Output
}

// A process is what some lines of a stream say of one process.
type process struct {
	*logs.Process
	stream stream
}

var (
	// localRankFile matches a rank's file under --log-dir.
	localRankFile = regexp.MustCompile(`(?:^|/)attempt_\d+/(\d{1,4})/[^/]+$`)
	// rankFile matches names such as rank3.log, train-rank_03.err and rank.3/stderr.
	rankFile = regexp.MustCompile(`(?:^|[^a-zA-Z])rank[-_.]?(\d{1,6})(?:\D[^/]*)?(?:/std\w+)?$`)
)

func (e *evidence) readLog(path string, r io.Reader) error {
	log, err := logs.Read(r)
	e.restarts = max(e.restarts, log.Restarts)
	e.caught = e.caught || log.Caught
	e.folded = e.folded || log.Folded
	e.scheduler = cmp.Or(e.scheduler, log.Scheduler)
	e.warned = append(e.warned, log.Warned...)
	e.verdict = cmp.Or(e.verdict, log.Verdict)
	if absolute, err := filepath.Abs(path); err == nil {
		if local, found := numberIn(localRankFile, absolute); found {
			path = filepath.Dir(filepath.Dir(path))
			// Even a rank that has printed nothing is known by its file.
			log.Processes = append(log.Processes, logs.NewProcess())
			for _, p := range log.Processes {
				p.LocalRank = local
			}
		}
	}
	for _, p := range log.Processes {
		if p.Rank < maxRanks && p.Task < maxRanks && p.WorldSize <= maxRanks && p.LocalRank < maxRanks && p.NCCLRank < maxRanks {
			e.processes = append(e.processes, process{p, stream{path, p.Output}})
		}
	}
	return err
}

// findRanks gives a Rank to the processes whose lines lack one, where other lines tell it.
func findRanks(all []process) {
	useNCCLRanks(all)
	useSameProcess(all)
	useLocalRanks(all)
	useStreams(all)
	useSameProcess(all)
}

// useNCCLRanks takes the ranks in NCCL's largest communicator, if that has all ranks.
func useNCCLRanks(all []process) {
	size := 0
	for _, p := range all {
		size = max(size, p.WorldSize, p.Rank+1)
	}
	members := map[hostPID]bool{}
	for _, p := range all {
		if p.NCCLRank != logs.Unknown {
			members[p.hostPID()] = true
		}
	}
	for _, p := range all {
		if p.Rank == logs.Unknown && p.WorldSize == size && len(members) <= size {
			p.Rank = p.NCCLRank
		}
	}
}

type hostPID struct {
	host string
	pid  int
}

func (p process) hostPID() hostPID { return hostPID{shortHost(p.Host), p.PID} }

// shortHost drops a name's domain, as NCCL and Slurm do and torchrun does not.
func shortHost(host string) string {
	if _, err := netip.ParseAddr(host); err != nil {
		host, _, _ = strings.Cut(host, ".")
	}
	return host
}

// useSameProcess takes the rank of the same pid, on the same host or else in the same stream.
func useSameProcess(all []process) {
	type streamPID struct {
		stream stream
		pid    int
	}
	onHost, inStream := agreed[hostPID]{}, agreed[streamPID]{}
	for _, p := range all {
		if p.Rank != logs.Unknown && p.PID != 0 {
			onHost.add(p.hostPID(), p.Rank)
			inStream.add(streamPID{p.stream, p.PID}, p.Rank)
		}
	}
	for _, p := range all {
		if p.Rank == logs.Unknown && p.Host != "" {
			p.Rank = onHost.get(p.hostPID())
		}
		if p.Rank == logs.Unknown {
			p.Rank = inStream.get(streamPID{p.stream, p.PID})
		}
	}
}

// useLocalRanks counts from a node's first rank. If there is one node, that is 0 unless a line says otherwise.
func useLocalRanks(all []process) {
	firstRank := agreed[stream]{}
	nodes := map[stream]bool{}
	for _, p := range all {
		if p.LocalRank == logs.Unknown {
			continue
		}
		nodes[p.stream] = true
		if p.Rank >= p.LocalRank {
			firstRank.add(p.stream, p.Rank-p.LocalRank)
		}
	}
	if len(nodes) == 1 && len(firstRank) == 0 {
		for node := range nodes {
			firstRank.add(node, 0)
		}
	}
	for _, p := range all {
		first := firstRank.get(p.stream)
		if p.Rank == logs.Unknown && p.LocalRank != logs.Unknown && first != logs.Unknown {
			p.Rank = first + p.LocalRank
		}
	}
}

// useStreams takes the rank of a stream that is one rank's: the only one that its lines
// give, or else its task's number, or the number in its file's name.
func useStreams(all []process) {
	onlyRank := agreed[stream]{}
	shared := map[stream]bool{}
	for _, p := range all {
		if p.Rank != logs.Unknown {
			onlyRank.add(p.stream, p.Rank)
		}
		if p.Launched || p.LocalRank != logs.Unknown {
			shared[p.stream] = true
		}
	}
	tasksAreRanks := len(shared) == 0 && !slices.ContainsFunc(all, func(p process) bool {
		return p.Task != logs.Unknown && p.Rank != logs.Unknown && p.Task != p.Rank
	})
	for _, p := range all {
		_, hasRanks := onlyRank[p.stream]
		inName, named := numberIn(rankFile, p.stream.path)
		switch {
		case p.Rank != logs.Unknown || shared[p.stream]:
		case p.Task != logs.Unknown && tasksAreRanks:
			p.Rank = p.Task
		case hasRanks:
			p.Rank = onlyRank.get(p.stream)
		case named && inName < maxRanks:
			p.Rank = inName
		}
	}
}

// agreed holds a number for each key, as long as all who give one agree.
type agreed[K comparable] map[K]int

func (a agreed[K]) add(key K, n int) {
	if before, found := a[key]; found && before != n {
		n = logs.Unknown
	}
	a[key] = n
}

func (a agreed[K]) get(key K) int {
	if n, found := a[key]; found {
		return n
	}
	return logs.Unknown
}
