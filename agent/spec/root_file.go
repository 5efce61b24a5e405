package spec

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"unicode"

	"cairn.dev/cairn/agent/spec/schedule"
)

// parsedRootFile is a validated cairn.yaml, with its defaults applied.
type parsedRootFile struct {
	RootFile
	*fieldIndex
}

// readRootFile reads cairn.yaml, and reports whether it was found. If not, it adds a fatal error.
func (s *loadState) readRootFile() bool {
	entries, err := s.tree.ReadDir(s.root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		s.fatalErrors.addReadError(s.root, err)
		return false
	}
	if !isRootDirectory(entries) {
		s.fatalErrors.add(path.Join(s.root, "cairn.yaml"), 0,
			"does not exist, so this is not the root of a Cairn repository",
			"check the path, or create the file, which may be empty")
		return false
	}
	filePath, contentID := s.selectYAMLFile(s.root, entries, "cairn", &s.fatalErrors)
	if filePath == "" {
		return false
	}
	parsed := s.parseRootFile(filePath, contentID)
	s.fatalErrors.addContentErrors(filePath, parsed.errs)
	s.repo.ApprovedRemovals = parsed.Remove
	s.variables = parsed.Vars
	if len(parsed.errs) == 0 {
		s.repo.Tiers = parsed.Tiers
	}
	s.repo.Calendars = make([]schedule.Calendar, len(s.repo.Tiers))
	return true
}

func (s *loadState) parseRootFile(filePath, contentID string) *parsedRootFile {
	return parseCached(s, "root", contentID, func() (*parsedRootFile, bool) {
		parsed := &parsedRootFile{}
		decoder, _ := s.decodeFile(filePath, encryptionForbidden, &parsed.RootFile)
		parsed.fieldIndex = decoder.fieldIndex
		if parsed.Tiers == nil {
			parsed.Tiers = []string{"crds", "platform", "apps"}
		}
		parsed.checkVersion()
		parsed.checkTiers()
		return parsed, len(parsed.errs) == 0
	})
}

func (p *parsedRootFile) checkVersion() {
	if p.hasValue("version") && !p.fields["version"].hasDecodeError && p.Version != 1 {
		p.addError("version", fmt.Sprintf("format version %d is not supported by this version of Cairn", p.Version),
			"write version: 1, or upgrade Cairn")
	}
}

func (p *parsedRootFile) checkTiers() {
	if len(p.Tiers) == 0 {
		p.addError("tiers", "tiers is empty",
			"list the top-level directories that contain releases, or remove the field to use the default tiers")
	}
	seenTiers := map[string]bool{}
	for i, tier := range p.Tiers {
		fieldPath := joinItemPath("tiers", i)
		switch {
		case tier == "":
			p.addErrorUnlessPartial(fieldPath, "a tier has no name", "use the name of a directory next to this file")
		case !isValidTierName(tier):
			p.addError(fieldPath, quote(tier)+" is not a valid tier name",
				"use the name of a directory next to this file, other than clusters, with no slash or leading dot")
		case seenTiers[tier]:
			p.addError(fieldPath, "the tier "+quote(tier)+" is listed twice", "remove the duplicate")
		}
		seenTiers[tier] = true
	}
}

func isValidTierName(name string) bool {
	return !isHidden(name) && name != clustersDirectory &&
		!strings.ContainsAny(name, `/\`) && !strings.ContainsFunc(name, unicode.IsControl)
}
