package judge

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// HookPackage is the directory of the hook's Python code in a rank.
const HookPackage = "_allsum_hook"

var (
	// allsumFile matches the files of the hook and of the wheel. Their frames are left out.
	allsumFile = regexp.MustCompile(HookPackage + `|/allsum/_\w+\.py$|/_allsum_autoload\.py$`)
	// libraryFile matches the files of Python itself, and of installed packages.
	libraryFile = regexp.MustCompile(`^<frozen |/(site|dist)-packages/|/lib(64)?/python\d[\d.]*t?/|/torch/`)
	// runtimeFile matches those of Python itself, and of PyTorch.
	runtimeFile = regexp.MustCompile(`^<frozen |/lib(64)?/python\d[\d.]*t?/[^/]+$|/torch/`)
)

// String writes a frame as "train.py:12 in load_batch".
func (f Frame) String() string { return f.Site() + " in " + f.Function }

// Site writes a frame as "train.py:12".
func (f Frame) Site() string { return fmt.Sprintf("%s:%d", path.Base(f.File), f.Line) }

func (t Thread) without(files *regexp.Regexp) Thread {
	return slices.DeleteFunc(t.withoutHook(), func(f Frame) bool { return files.MatchString(f.File) })
}

func (t Thread) withoutHook() Thread {
	return slices.DeleteFunc(slices.Clone(t), func(f Frame) bool { return allsumFile.MatchString(f.File) })
}

// own returns the user's frames. For a program that is itself an installed package, whose
// only other frame is that of its console script, it returns those of all packages but PyTorch.
func (t Thread) own() Thread {
	own := t.without(libraryFile)
	isConsoleScript := len(own) == 1 && path.Ext(own[0].File) != ".py"
	if len(own) == 0 || isConsoleScript {
		return t.without(runtimeFile)
	}
	return own
}

// Site returns the user's innermost line, or "".
func (t Thread) Site() string {
	if own := t.own(); len(own) > 0 {
		return own[0].Site()
	}
	return ""
}

// lines describes a stack in up to two lines: the user's frames, and then the library
// function that the innermost of them has called, with where that is now.
func (t Thread) lines() []string {
	const maxOwn = 4
	all, own := t.withoutHook(), t.own()
	if len(own) == 0 {
		own = all
	}
	if len(own) == 0 {
		return nil
	}
	lines := []string{own.chain(maxOwn)}
	switch inside := all[:slices.Index(all, own[0])]; {
	case len(inside) == 1:
		lines = append(lines, fmt.Sprint("inside ", inside[0]))
	case len(inside) > 1:
		lines = append(lines, fmt.Sprint("inside ", inside[len(inside)-1], ", now at ", inside[0]))
	}
	return lines
}

// chain writes the innermost frames on one line.
func (t Thread) chain(most int) string {
	frames := t[:min(len(t), most)].strings()
	if len(t) > most {
		frames = append(frames, "...")
	}
	return strings.Join(frames, " <- ")
}

func (t Thread) strings() (frames []string) {
	for _, f := range t {
		frames = append(frames, f.String())
	}
	return frames
}

// stack returns where the rank has failed, or else where its main thread is.
func (r *Rank) stack() Thread {
	switch {
	case r.Error != nil && len(r.Error.Stack) > 0:
		return r.Error.Stack
	case len(r.Threads) > 0:
		return r.Threads[0]
	}
	return nil
}

// stackLines describes the rank's stack, and its other threads that are in the user's code.
func (r *Rank) stackLines() []string {
	const maxLines = 4
	lines := r.stack().lines()
	for i, thread := range r.Threads {
		if own := thread.without(libraryFile); i > 0 && r.Error == nil && len(own) > 0 && len(lines) < maxLines {
			lines = append(lines, "another thread: "+own.chain(2))
		}
	}
	return lines
}

// BlockedIn returns the function of torch.distributed in which the thread waits for other
// ranks, or "" if it is anywhere else.
func (t Thread) BlockedIn() (function string) {
	frames := t.withoutHook()
	if len(frames) > 1 && strings.HasSuffix(frames[0].File, "/torch/_ops.py") { // the dispatcher
		frames = frames[1:]
	}
	for i, f := range frames {
		_, file, _ := strings.Cut(f.File, "/torch/distributed/")
		switch {
		case f.Function == "_object_to_tensor" || f.Function == "_tensor_to_object": // it is pickling
			return ""
		case f.Function == "<module>" && file != "": // it is importing
			return ""
		case f.Function == "_verify_param_shape_across_processes" || f.Function == "_sync_params_and_buffers":
			return "DistributedDataParallel"
		case file == "distributed_c10d.py" || file == "_functional_collectives.py" || file == "rendezvous.py":
			function = f.Function
		case file != "c10d_logger.py" || i == 0:
			return function
		}
	}
	return function
}
