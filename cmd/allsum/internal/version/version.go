// Package version is what allsum version does: it tells how this program was
// built, and which libraries it finds on this host.
package version

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/elem"
)

// tools/release sets these through the linker. Other builds have what Go recorded.
var release, commit string

// A Build is how this program was made.
type Build struct {
	Version    string `json:"version"`
	Commit     string `json:"commit,omitempty"`
	Go         string `json:"go_version"`
	Platform   string `json:"platform"`
	GPUSupport bool   `json:"gpu_support"`
}

// This returns the running program's build. It loads no library.
func This() Build {
	b := Build{Version: release, Commit: commit, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH, GPUSupport: dl.Supported() == nil}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(b.Version, info.Main.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Commit = cmp.Or(b.Commit, setting.Value)
			}
		}
	}
	b.Version = cmp.Or(b.Version, "(devel)")
	return b
}

// String returns one line, such as "v1.0.0 (linux/amd64, go1.26.0)".
func (b Build) String() string {
	about := b.Platform + ", " + b.Go
	if !b.GPUSupport {
		about += ", CPU only"
	}
	return fmt.Sprintf("%s (%s)", b.Version, about)
}

// An Info is the build, and what it finds here. Keys that it shares with a host's
// facts mean the same.
type Info struct {
	Schema int `json:"schema"`
	Build
	Kernels    string            `json:"cpu_kernels"`
	GPUsOnBus  int               `json:"gpus_on_bus"`
	Driver     string            `json:"driver_version,omitempty"`
	CUDA       string            `json:"cuda_version,omitempty"`
	NVML       *hostinfo.Library `json:"nvml,omitempty"`
	NCCL       *hostinfo.Library `json:"nccl,omitempty"`
	Verbs      *hostinfo.Library `json:"libibverbs,omitempty"`
	NotChecked []string          `json:"not_checked,omitempty"`

	libraries []hostinfo.Row
}

// Collect looks for the libraries that this host's hardware calls for.
func Collect(ctx context.Context, opts hostinfo.Options) *Info {
	h := hostinfo.Collect(ctx, opts)
	libraries := slices.DeleteFunc(h.Rows(), func(r hostinfo.Row) bool { return r.Topic != "library" })
	return &Info{
		Schema: report.Schema, Build: This(), Kernels: elem.Kernels(), GPUsOnBus: h.GPUsOnBus, Driver: h.Driver, CUDA: h.CUDA,
		NVML: h.NVML, NCCL: h.NCCL, Verbs: h.Verbs, NotChecked: h.NotChecked, libraries: libraries,
	}
}

// WriteJSON writes one object, on one line.
func (i *Info) WriteJSON(w io.Writer) error { return json.NewEncoder(w).Encode(i) }

// WriteText writes the build on the first line, and then a line for each fact.
func (i *Info) WriteText(w io.Writer) error {
	var b strings.Builder
	fmt.Fprintln(&b, "allsum", i.Build)
	line := func(label, text string) { fmt.Fprintf(&b, "%-13s%s\n", label, report.Plain(text)) }
	if i.Commit != "" {
		line("commit", i.Commit)
	}
	line("cpu kernels", i.Kernels)
	for _, row := range i.libraries {
		line(row.Topic, row.Text)
	}
	if len(i.libraries) == 0 && len(i.NotChecked) == 0 {
		line("library", "none needed: this host has no GPU and no active RDMA port")
	}
	for _, what := range i.NotChecked {
		line("not checked", what)
	}
	_, err := io.WriteString(w, b.String())
	return err
}
