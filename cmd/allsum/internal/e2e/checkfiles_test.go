package e2e

import (
	"encoding/xml"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/allsum-go/allsum/internal/testenv/need"
	"github.com/allsum-go/allsum/internal/testenv/netns"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func outFlags(dir string) string {
	return strings.ReplaceAll(" --out D/r.json --out D/r.html --out D/r.xml --out D/r.prom", "D", dir)
}

func TestCheckSavesEveryForm(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	// The new file must replace the old one, and not be written into it. The link keeps the old one.
	if err := os.Link(write(t, dir+"/r.json", "old"), dir+"/old"); err != nil {
		t.Fatal(err)
	}
	check(t, nil, "--nproc 2"+quick+outFlags(dir)).exits(0).shows("PASS")
	parseCheckReport(t, read(t, dir+"/r.json")).passes("", localLayout(t, 2))
	for name, want := range map[string]string{"old": "old", "r.html": ">PASS<", "r.xml": `failures="0"`, "r.prom": "\nallsum_check_passed 1\n"} {
		if got := read(t, dir+"/"+name); !strings.Contains(got, want) {
			t.Errorf("%s lacks %q:\n%s", name, want, got)
		}
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 5 {
		t.Errorf("the directory has %v", entries)
	}
}

func TestRefusedCheckLeavesFilesAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if err := os.Mkdir(dir+"/r.xml", 0o700); err != nil {
		t.Fatal(err)
	}
	old := write(t, dir+"/r.json", "old")
	check(t, nil, outFlags(dir)).exits(64, "r.xml", "not a regular file").prints()
	if entries, _ := os.ReadDir(dir); len(entries) != 2 || read(t, old) != "old" {
		t.Errorf("the directory has %v, and r.json %q", entries, read(t, old))
	}
}

func TestReportThatCannotBeSavedFailsTheCheck(t *testing.T) {
	t.Parallel()
	h, dir := netns.New(t, 1).Hosts[0], t.TempDir()
	h.Run("sh", "-ec", `mount -t tmpfs -o size=4k none "$0"; echo full >"$0/r.json"`, dir)
	check(t, h, "--out "+dir+"/r.json"+quick).exits(1, "cannot write", "no space").shows("PASS")
	if got := h.Run("sh", "-c", `ls -A "$0"; cat "$0/r.json"`, dir); got != "r.json\nfull\n" {
		t.Errorf("the directory and the file have %q", got)
	}
}

func TestOddHostNameStaysText(t *testing.T) {
	t.Parallel()
	const name = "<b>\"x\"&\\\x1b[2J"
	const setting = "/proc/sys/kernel/hostname" // each host has its own; the hostname program refuses such a name
	if err := unix.Access(setting, unix.W_OK); err != nil {
		need.Missing(t, "root, to write %s: %v", setting, err)
	}
	hosts, dir := netns.New(t, 2).Hosts, t.TempDir()
	hosts[1].Run("sh", "-c", `printf %s "$0" >`+setting, name)
	ranks := byHand(t, hosts, "-v --backend nccl"+quick+outFlags(dir))
	allExit(2, ranks)
	if f := parseCheckReport(t, read(t, dir+"/r.json")).fails("gpu.unavailable", 0, 1); len(f.Hosts) != 2 || f.Hosts[1] != name {
		t.Errorf("the hosts are %q", f.Hosts)
	}
	if strings.Contains(ranks[0].shows(`<b>"x"`).stdout.String()+ranks[0].stderr.String(), "\x1b") {
		t.Error("an escape reached the terminal")
	}
	if page := read(t, dir+"/r.html"); strings.Contains(page, "<b>") || !strings.Contains(page, "&lt;b&gt;") {
		t.Errorf("the page is %s", page)
	}
	var suite struct {
		Failures []string `xml:"testcase>failure"`
	}
	if err := xml.Unmarshal([]byte(read(t, dir+"/r.xml")), &suite); err != nil || !strings.Contains(strings.Join(suite.Failures, ""), `<b>"x"&`) {
		t.Errorf("JUnit gives %q, %v", suite.Failures, err)
	}
	if gauges := read(t, dir+"/r.prom"); !strings.Contains(gauges, `host="<b>\"x\"&\\`) {
		t.Errorf("the gauges are %s", gauges)
	}
}
