package hostinfo

import (
	"fmt"
	"slices"
	"strings"
)

// Parts of the facts, as [Host.NotChecked] names them before a colon.
const (
	PartGPUs = "GPUs"
	PartRDMA = "RDMA ports"
	PartGIDs = "the RDMA ports' GIDs"

	partOtherGPUs = "the health of some GPUs"
	partIdleLanes = "the PCIe links of idle GPUs"
)

// The reasons that mean that reading was tried, and failed.
const (
	noAnswer   = "no answer in time"
	unreadable = "the driver gives an error"
	noLoader   = "the process that loads them did not start"
)

// skip notes what was not checked. It copies the list, which a copy of h may share.
func (h *Host) skip(what, why string) {
	h.NotChecked = append(slices.Clip(h.NotChecked), what+": "+why)
}

// Skipped reports whether a part of the facts, such as [PartRDMA], was not checked.
func (h *Host) Skipped(part string) bool {
	return slices.ContainsFunc(h.NotChecked, func(entry string) bool { return strings.HasPrefix(entry, part+":") })
}

// FailedReads returns the entries of NotChecked that were tried and could not be read.
func (h *Host) FailedReads() []string {
	return slices.DeleteFunc(slices.Clone(h.NotChecked), func(entry string) bool {
		_, why, _ := strings.Cut(entry, ": ")
		return why != noAnswer && why != unreadable && why != noLoader
	})
}

// noteUncheckedGPUs brings up to date what NotChecked says of the list of GPUs.
func (h *Host) noteUncheckedGPUs() {
	h.NotChecked = slices.DeleteFunc(slices.Clone(h.NotChecked), func(entry string) bool {
		what, _, _ := strings.Cut(entry, ":")
		return what == partOtherGPUs || what == partIdleLanes
	})
	if hidden := h.GPUsOnBus - len(h.GPUs) - len(h.MissingGPUs); hidden > 0 {
		h.skip(partOtherGPUs, fmt.Sprintf("this job cannot see %d of the %d on the PCI bus", hidden, h.GPUsOnBus))
	}
	if slices.ContainsFunc(h.GPUs, func(g GPU) bool { return g.PCIeIdle }) {
		h.skip(partIdleLanes, "they are narrow or slow, perhaps to save power")
	}
}
