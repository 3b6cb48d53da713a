import argparse
import importlib
import warnings

QUESTIONS = {
    'speed': 'time and memory against the baselines',
    'products': 'one hop against the sparse products of other libraries',
    'shapes': 'where accelerate gains least: small, thin and lopsided graphs',
    'platforms': 'what GPUs and Windows run, timed on a CPU',
    'scale': 'growth with size, hubs, bandwidth and start-up',
    'table': 'Tables 2 and 3 of the DAGNN paper',
    'depth': 'accuracy and smoothness against depth and against labels',
    'consistency': 'the search for, and the test of, consistency training',
    'grand': 'GRAND as published, and the search beyond it',
    'tables': 'NodePredictor on real tables, against boosted trees',
    'embeddings': 'quality and speed of the node embeddings',
    'ranks': 'memory and traffic of training in several processes',
}

if __name__ == '__main__':
    warnings.filterwarnings('ignore', 'Sparse (CSR tensor support|invariant checks)')
    parser = argparse.ArgumentParser(
        prog='python -m benchmarks',
        epilog='\n'.join(f'{name:12} {text}' for name, text in QUESTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument('question', choices=QUESTIONS)
    parser.add_argument('options', nargs=argparse.REMAINDER)
    args = parser.parse_args()
    try:
        importlib.import_module(f'benchmarks.{args.question}').main(args.options)
    except KeyboardInterrupt:
        parser.exit(130, 'Interrupted. What had finished is saved.\n')
