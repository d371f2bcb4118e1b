package monitor

import "time"

// An Arrival is when a rank began a collective that no rank can finish before all have
// begun it. From these, allsum run finds the ranks that keep arriving last.
type Arrival struct {
	Group uint64 `json:"g,omitempty"`
	Seq   uint64 `json:"n"`
	Time  int64  `json:"t"` // in microseconds since 1970
}

// keptArrivals is how many of a group's last collectives have their Arrival.
const keptArrivals = 128

// noteArrival is for the collective that was numbered last. The caller holds the lock.
func (r *Recorder) noteArrival() {
	r.arrivals[r.seq%keptArrivals] = Arrival{r.id, r.seq, time.Now().UnixMicro()}
}

// appendArrivals adds the group's, the oldest first.
func (r *Recorder) appendArrivals(all []Arrival) []Arrival {
	r.lock()
	defer r.mu.Unlock()
	for i := range uint64(len(r.arrivals)) {
		seq := r.seq + 1 + i - keptArrivals
		if a := r.arrivals[seq%keptArrivals]; a.Seq == seq && seq != 0 {
			all = append(all, a)
		}
	}
	return all
}
