package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/allsum-go/allsum/cmd/allsum/internal/cli"
	"github.com/allsum-go/allsum/cmd/allsum/internal/hostinfo"
	"github.com/allsum-go/allsum/cmd/allsum/internal/report"
	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
	"github.com/allsum-go/allsum/internal/elem"
)

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "version [flags]",
		Short: "Show the build, and the libraries that it finds here",
		Long: `Show the build, and the libraries that it finds here.

It looks for those that this host's GPUs and RDMA ports call for, and names one
that crashes or hangs. allsum --version prints the first line, and loads none.

Exit codes: 0 shown, 64 a bad flag.`,
		Args:                  noArguments,
		DisableFlagsInUseLine: true,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	library := flags.String("nccl-lib", "", "NCCL's `file`, instead of searching for it")
	flags.String("timeout-seconds", "", "`seconds` that drivers have to answer (default 10)")
	asJSON := flags.Bool("json", false, "print one JSON object")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		given := cli.Reader{Flags: flags}
		timeout := cmp.Or(given.Timeout(), 10*time.Second)
		if given.Err != nil {
			return given.Err
		}
		h := hostinfo.Collect(cmd.Context(), hostinfo.Options{Library: *library, Timeout: timeout})
		if !*asJSON {
			return writeVersionText(cmd.OutOrStdout(), &h)
		}
		return json.NewEncoder(cmd.OutOrStdout()).Encode(versionJSON{
			Schema: report.Schema, buildInfo: thisBuild(), Kernels: elem.Kernels(), GPUsOnBus: h.GPUsOnBus,
			Driver: h.Driver, CUDA: h.CUDA, NVML: h.NVML, NCCL: h.NCCL, Verbs: h.Verbs, NotChecked: h.NotChecked,
		})
	}
	return cmd
}

// tools/release sets these through the linker. Other builds use what Go recorded.
var releaseVersion, releaseCommit string

// A buildInfo says how this program was built.
type buildInfo struct {
	Version    string `json:"version"`
	Commit     string `json:"commit,omitempty"`
	Go         string `json:"go_version"`
	Platform   string `json:"platform"`
	GPUSupport bool   `json:"gpu_support"`
}

// thisBuild describes the running program. It loads no library.
func thisBuild() buildInfo {
	b := buildInfo{
		Version: releaseVersion, Commit: releaseCommit, Go: runtime.Version(),
		Platform: runtime.GOOS + "/" + runtime.GOARCH, GPUSupport: dl.Supported() == nil,
	}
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
func (b buildInfo) String() string {
	about := b.Platform + ", " + b.Go
	if !b.GPUSupport {
		about += ", CPU only"
	}
	return fmt.Sprintf("%s (%s)", b.Version, about)
}

// versionJSON is the output of --json. The keys that it shares with a host's facts
// mean the same.
type versionJSON struct {
	Schema int `json:"schema"`
	buildInfo
	Kernels    string            `json:"cpu_kernels"`
	GPUsOnBus  int               `json:"gpus_on_bus"`
	Driver     string            `json:"driver_version,omitempty"`
	CUDA       string            `json:"cuda_version,omitempty"`
	NVML       *hostinfo.Library `json:"nvml,omitempty"`
	NCCL       *hostinfo.Library `json:"nccl,omitempty"`
	Verbs      *hostinfo.Library `json:"libibverbs,omitempty"`
	NotChecked []string          `json:"not_checked,omitempty"`
}

// writeVersionText writes the build on the first line, and then a line for each library.
func writeVersionText(w io.Writer, h *hostinfo.Host) error {
	var b strings.Builder
	line := func(label, text string) { fmt.Fprintf(&b, "%-13s%s\n", label, report.Plain(text)) }
	build := thisBuild()
	fmt.Fprintln(&b, "allsum", build)
	if build.Commit != "" {
		line("commit", build.Commit)
	}
	line("cpu kernels", elem.Kernels())
	noneNeeded := true
	for _, row := range h.Rows() {
		if row.Topic == "library" || row.Topic == "not checked" {
			line(row.Topic, row.Text)
			noneNeeded = false
		}
	}
	if noneNeeded {
		line("library", "none needed: this host has no GPU and no active RDMA port")
	}
	_, err := io.WriteString(w, b.String())
	return err
}
