import matplotlib.pyplot as plt


def dark_theme():
    plt.style.use("dark_background")
    plt.rc("figure", figsize=(5, 5), dpi=80)


def show_points(points, classes):
    plt.scatter(*points.cpu().numpy().T, c=classes.cpu().numpy(), cmap="coolwarm")
    plt.tight_layout()
    plt.savefig("points.png")
    plt.show()
