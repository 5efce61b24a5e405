package preview

import (
	"regexp"
	"slices"
	"strings"
	"text/template/parse"
)

// templateIndex holds the parsed templates of a chart, for the static analysis in findInputs.
type templateIndex struct {
	// statementsByName is keyed by the name of a file or of a define block.
	statementsByName map[string][]statement
	// scopesByFile has one list of statements for the top level of each file, and one for each define block in it.
	scopesByFile map[string][][]statement
	// valuesRoots holds the path of .Values for the chart and for each subchart, within the root chart's values.
	valuesRoots [][]string
	// isValuesRebound means that a template modifies or replaces .Values, so that a path may refer to any value.
	isValuesRebound bool
}

// statement is a pipeline or a run of text in a template.
type statement struct {
	firstLine, lastLine int
	// pipeline is nil for text.
	pipeline *parse.PipeNode
	// conditions holds the pipelines of the enclosing if, with and range blocks.
	conditions []*parse.PipeNode
}

var valuesRebindingPattern = regexp.MustCompile(`"Values"|\b(set|(?:mustM|m)erge\w*)[\s(]+[$\w.]*\.Values\b`)

// newTemplateIndex parses sources, which is keyed by template path.
func newTemplateIndex(sources map[string]string) *templateIndex {
	index := &templateIndex{
		statementsByName: map[string][]statement{}, scopesByFile: map[string][][]statement{}, valuesRoots: [][]string{nil},
	}
	for file, source := range sources {
		root := getValuesRoot(file)
		if !slices.ContainsFunc(index.valuesRoots, func(other []string) bool { return slices.Equal(root, other) }) {
			index.valuesRoots = append(index.valuesRoots, root)
		}
		index.isValuesRebound = index.isValuesRebound || valuesRebindingPattern.MatchString(source)
		parser := parse.New(file)
		parser.Mode = parse.SkipFuncCheck
		trees := map[string]*parse.Tree{}
		if _, err := parser.Parse(source, "", "", trees); err != nil {
			continue // Helm reports the syntax error.
		}
		for name, tree := range trees {
			statements := listStatements(tree.Root, source, nil)
			index.statementsByName[name] = append(index.statementsByName[name], statements...)
			index.scopesByFile[file] = append(index.scopesByFile[file], statements)
		}
	}
	return index
}

// getValuesRoot returns the path of .Values for a template, such as [db] for app/charts/db/templates/a.yaml.
func getValuesRoot(file string) []string {
	var root []string
	for segments := strings.Split(file, "/"); len(segments) > 2 && segments[1] == "charts"; segments = segments[2:] {
		root = append(root, segments[2])
	}
	return root
}

// listStatements flattens list, which was parsed from source and is enclosed by conditions.
func listStatements(list *parse.ListNode, source string, conditions []*parse.PipeNode) []statement {
	if list == nil {
		return nil
	}
	var statements []statement
	getLine := func(offset parse.Pos) int { return 1 + strings.Count(source[:offset], "\n") }
	addPipeline := func(pipeline *parse.PipeNode) {
		endOffset := pipeline.Pos + parse.Pos(max(strings.Index(source[pipeline.Pos:], "}}"), 0))
		statements = append(statements, statement{getLine(pipeline.Pos), getLine(endOffset), pipeline, conditions})
	}
	addBranch := func(branch *parse.BranchNode) {
		addPipeline(branch.Pipe)
		innerConditions := append([]*parse.PipeNode{branch.Pipe}, conditions...)
		statements = append(statements, listStatements(branch.List, source, innerConditions)...)
		statements = append(statements, listStatements(branch.ElseList, source, innerConditions)...)
	}
	for _, node := range list.Nodes {
		switch node := node.(type) {
		case *parse.TextNode:
			firstLine := getLine(node.Pos)
			lastLine := firstLine + strings.Count(string(node.Text), "\n")
			statements = append(statements, statement{firstLine, lastLine, nil, conditions})
		case *parse.ActionNode:
			addPipeline(node.Pipe)
		case *parse.TemplateNode: // A template action is represented like the arguments of include.
			call := &parse.CommandNode{Args: []parse.Node{&parse.StringNode{Text: node.Name}, node.Pipe}}
			addPipeline(&parse.PipeNode{Pos: node.Pos, Cmds: []*parse.CommandNode{call}})
		case *parse.IfNode:
			addBranch(&node.BranchNode)
		case *parse.WithNode:
			addBranch(&node.BranchNode)
		case *parse.RangeNode:
			addBranch(&node.BranchNode)
		}
	}
	return statements
}
