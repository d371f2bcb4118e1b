package main

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/allsum-go/allsum/internal/testenv/need"
)

const module = "github.com/allsum-go/allsum"

// offline returns variables under which go starts from an empty module cache, and
// has this machine's for its only proxy.
func offline(t *testing.T) []string {
	cache := strings.TrimSpace(runIn(t, ".", "go", "env", "GOMODCACHE"))
	return []string{"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw", "GOPROXY=file://" + cache + "/cache/download", "GOSUMDB=off", "GOWORK=off"}
}

func TestGoInstallFromGit(t *testing.T) {
	repository, bin := snapshot(t), publicDir(t)
	env := append(offline(t), "GOBIN="+bin, "GOPRIVATE="+module, "GONOPROXY="+module,
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	output(t, command(t, bin, env, "go", "install", module+"/cmd/allsum@"+tag))
	works(t, bin+"/allsum", false)
}

const importer = `package main

import (
	"context"
	"fmt"
	"log"

	"github.com/allsum-go/allsum"
)

func main() {
	cfg, err := allsum.FromEnv()
	if err != nil {
		log.Fatal(err)
	}
	g, err := allsum.Join(context.Background(), cfg)
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()
	sum := []float32{float32(g.Rank() + 1)}
	fmt.Println(g.Do(context.Background(), allsum.AllReduce(sum, allsum.Sum)), sum)
}
`

func TestImporterIsStaticWithNoCCompiler(t *testing.T) {
	repository, dir, onlyGo := snapshot(t), publicDir(t), t.TempDir()
	must(t, os.WriteFile(dir+"/main.go", []byte(importer), 0o644))
	goProgram := filepath.Join(strings.TrimSpace(runIn(t, ".", "go", "env", "GOROOT")), "bin/go")
	env := append(offline(t), "PATH="+onlyGo, "CC=", "CGO_ENABLED=")
	for _, args := range []string{
		"mod init importer", "mod edit -require " + module + "@v0.0.0 -replace " + module + "=" + repository, "mod tidy", "build -trimpath",
	} {
		output(t, command(t, dir, env, append([]string{goProgram}, strings.Fields(args)...)...))
	}
	if requires := runIn(t, dir, "cat", "go.mod"); strings.Count(requires, "// indirect") != 1 || !strings.Contains(requires, "golang.org/x/sys") {
		t.Errorf("want only x/sys besides allsum:\n%s", requires)
	}
	launcher := dir + "/allsum"
	output(t, command(t, repository, env, goProgram, "build", "-trimpath", "-o", launcher, "./cmd/allsum"))
	if got := output(t, asUser(t, launcher, "run", "--standalone", "--nproc-per-node=3", dir+"/importer")); got != strings.Repeat("<nil> [6]\n", 3) {
		t.Errorf("three ranks printed %q", got)
	}
	if runtime.GOOS != "linux" {
		need.Missing(t, "Linux, where a program can be static")
	}
	if _, static := inspect(t, dir+"/importer"); !static {
		t.Error("it needs a loader")
	}
}
