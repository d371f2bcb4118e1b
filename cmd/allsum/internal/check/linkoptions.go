package check

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Links says whether and how to measure the speed of links.
type Links struct {
	Measure bool
	All     bool // every pair, however many hosts there are
	MinGbit Floors
}

// String returns the flags that ask for l, each after a space.
func (l Links) String() (flags string) {
	if l.Measure {
		flags = " --links"
	}
	if l.All {
		flags += "=all"
	}
	if l.MinGbit != (Floors{}) {
		flags += " --min-gbit " + l.MinGbit.String()
	}
	return flags
}

// Floors are the lowest rates between hosts that pass, in Gbit/s. Zero passes any rate.
type Floors struct {
	Each float64 // for TCP, and for NCCL on the first GPUs; if it is set, the others are not
	TCP  float64
	RDMA float64 // if it is set, RDMA must be measured
	NCCL float64 // if it is set, NCCL must be measured
}

// ParseFloors reads the value of --min-gbit: "20", or "tcp=20,rdma=300,nccl=300".
func ParseFloors(text string) (f Floors, err error) {
	if !strings.Contains(text, "=") {
		f.Each, err = parseGbit(text)
		return f, err
	}
	floors := map[string]*float64{"tcp": &f.TCP, "rdma": &f.RDMA, "nccl": &f.NCCL, "rccl": &f.NCCL}
	for item := range strings.SplitSeq(strings.ToLower(text), ",") {
		name, rate, _ := strings.Cut(item, "=")
		name = strings.TrimSpace(name)
		floor := floors[name]
		switch {
		case floor == nil:
			return f, fmt.Errorf("%q is not tcp, rdma or nccl", name)
		case *floor != 0:
			return f, fmt.Errorf("%s has two floors", name)
		}
		if *floor, err = parseGbit(rate); err != nil {
			return f, err
		}
	}
	return f, nil
}

func parseGbit(text string) (float64, error) {
	gbit, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || gbit <= 0 || math.IsNaN(gbit) || math.IsInf(gbit, 0) {
		return 0, errors.New("want a number of Gbit/s above 0, or one for each transport, as in tcp=20,rdma=300,nccl=300")
	}
	return gbit, nil
}

// String returns the floors as ParseFloors reads them.
func (f Floors) String() string {
	if f.Each > 0 {
		return fmt.Sprint(f.Each)
	}
	var items []string
	if f.TCP > 0 {
		items = append(items, fmt.Sprint("tcp=", f.TCP))
	}
	if f.RDMA > 0 {
		items = append(items, fmt.Sprint("rdma=", f.RDMA))
	}
	if f.NCCL > 0 {
		items = append(items, fmt.Sprint("nccl=", f.NCCL))
	}
	return strings.Join(items, ",")
}
